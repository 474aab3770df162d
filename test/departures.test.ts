import { testDepartures } from "./support/departures.ts";

testDepartures({
  "a chain of recvs": /recv .* waits for rank 1 .*, but rank 1 has left its loop/,
  "another team": /failed on PE 2: rank 2 has left its loop/,
  "an inner loop": /but PE 2 called the end of its step coordinator's loop/,
});
