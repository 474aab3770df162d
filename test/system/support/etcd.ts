// A real etcd of one member, and certificates for it.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { flagsOf } from "../../support/elastic.ts";
import { mustRun } from "../../support/hosts.ts";
import { CACHE } from "./common.ts";

export const ETCD_BUILDS = {
  installed: "etcd",
  "conda-forge's": join(CACHE, "etcd-conda/bin/etcd"),
  "Debian 13's": join(CACHE, "etcd-trixie/usr/bin/etcd"),
};

/** Makes an authority in `folder`, and gives the path of its certificate and a function that issues others. */
export function authority(folder: string, name: string) {
  const request = (file: string, subject: string, ...more: string[]) => {
    const [cert, key] = [join(folder, `${file}.pem`), join(folder, `${file}.key`)];
    const newKey = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", key];
    mustRun(["openssl", "req", "-x509", ...newKey, "-days", "2", "-subj", subject, "-out", cert, ...more]);
    return { cert, key };
  };
  const own = request(name, `/CN=${name}`);
  const issue = (file: string, subject: string) => {
    const extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"];
    return request(file, subject, "-CA", own.cert, "-CAkey", own.key, ...extensions);
  };
  return { ca: own.cert, issue };
}

function freePort() {
  using listener = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } });
  return listener.port;
}

export class Etcd {
  readonly url: string;
  readonly #folder = mkdtempSync(join(tmpdir(), "phyllo-etcd-"));
  readonly #command: string[];
  readonly #control: string[];
  #server;

  /** With `tls`, it wants a client certificate from the same authority. `prefix` runs it on another host. */
  constructor({ binary = "etcd", tls = undefined, url = undefined, prefix = [] } = {}) {
    this.url = url ?? `${tls ? "https" : "http"}://127.0.0.1:${freePort()}`;
    // A lone member has no use for its peer port, so it takes a socket in its folder.
    const peer = "unix://peer:0";
    const flags = flagsOf({
      "data-dir": "data",
      "listen-client-urls": this.url,
      "advertise-client-urls": this.url,
      "listen-peer-urls": peer,
      "initial-advertise-peer-urls": peer,
      "initial-cluster": `default=${peer}`,
      "bcrypt-cost": 4,
      ...(tls && { "cert-file": tls.cert, "key-file": tls.key, "trusted-ca-file": tls.ca }),
    });
    this.#command = [...prefix, binary, ...flags, ...(tls ? ["--client-cert-auth"] : [])];
    this.#control = [...prefix, "etcdctl", `--endpoints=${this.url}`, "--dial-timeout=30s", "--command-timeout=30s"];
    if (tls) this.#control.push(...flagsOf({ cacert: tls.ca, cert: tls.cert, key: tls.key }));
  }

  async start() {
    this.#server = Bun.spawn(this.#command, { cwd: this.#folder, stdio: ["ignore", "ignore", "ignore"] });
    const health = Bun.spawn([...this.#control, "endpoint", "health"], { stdout: "ignore", stderr: "pipe" });
    if ((await health.exited) === 0) return this;
    await this[Symbol.asyncDispose]();
    throw new Error(`${this.#command.join(" ")} did not start:\n${await health.stderr.text()}`);
  }

  control(...args: string[]) {
    return mustRun([...this.#control, ...args]);
  }

  enableAuthentication(rootPassword: string) {
    this.control("user", "add", `root:${rootPassword}`);
    this.control("user", "grant-role", "root", "root");
    this.control("auth", "enable");
    this.#control.push(`--user=root:${rootPassword}`);
  }

  /** `start` brings it back with its data. */
  async kill() {
    this.#server?.kill("SIGKILL");
    await this.#server?.exited;
  }

  async [Symbol.asyncDispose]() {
    await this.kill();
    rmSync(this.#folder, { recursive: true, force: true });
  }
}
