// Phyllo's launcher. `phyllo run` calls it, and so does `init` through entry/launcher.cjs.
import { type Launch, refuseTlsFiles, startsElastic } from "../bootstrap/launch.ts";
import { type ElasticOptions, resolveLimits } from "./limits.ts";
import { LocalRegistry, type OpenRegistry } from "./registry.ts";
import { Supervisor } from "./supervisor.ts";

export const launch: Launch = (program, settings) => {
  const flags: ElasticOptions = {
    localWorkers: settings.pes > 1 || program.env.PHYLLO_PES ? settings.pes : undefined,
    minWorkers: settings.minNp,
    maxWorkers: settings.maxNp,
    resetLimit: settings.resetLimit,
    discoveryServer: settings.discoveryServer,
  };
  // Counts that are wrong whatever the program's configuration may add are refused before anything starts.
  resolveLimits({ ...flags, discoveryServer: "" });
  // Loaded only for a job that uses etcd, which its program's configuration may be the first to say.
  const prepareEtcd = () =>
    (require("./etcd/index.ts") as typeof import("./etcd/index.ts")).prepareEtcd(program, settings);
  const openEtcd = settings.discoveryServer ? prepareEtcd() : undefined;
  const openRegistry: OpenRegistry = (limits, host, listener) => {
    if (limits.discoveryServer) return (openEtcd ?? prepareEtcd())(limits, host, listener);
    refuseTlsFiles(settings);
    return new LocalRegistry(listener);
  };
  return new Supervisor(program, settings, flags, openRegistry).run(startsElastic(settings));
};
