import { describeCases, WAYS } from "../support/signals.ts";

for (const way of WAYS) {
  describeCases(way, "fixed");
  describeCases(way, way === "PHYLLO_PES" ? "elastic by a variable" : "elastic by a section");
}
