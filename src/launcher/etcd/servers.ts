// The user's description of etcd: the servers' addresses, and the files for TLS.

import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { DistributedError } from "../../base/errors.ts";

const DEFAULT_PORT = 2379;

export interface EtcdServer {
  /** With its port and path, and with no password or final slash. */
  url: string;
  user?: { name: string; password: string };
}

/** Paths of PEM files, by the ends of their flags' names. */
export interface TlsFiles {
  ca?: string;
  cert?: string;
  key?: string;
}

const misconfigured = (message: string) => new DistributedError("configuration", message);

/** `servers` is a list such as "etcd1:2379,https://user:password@etcd2/path". No error quotes it, for the password. */
export function parseServers(servers: string, files: TlsFiles): EtcdServer[] {
  const wantsTls = Object.values(files).some(Boolean);
  return servers.split(",").map((entry, index) => {
    const refuse = (problem: string) =>
      misconfigured(`entry ${index + 1} of the discovery server's address ${problem}`);
    const [, written = "etcd", rest] = entry.trim().match(/^(?:(\w+):\/\/)?(.*)$/s) as string[];
    const scheme = written.toLowerCase().replace(/^etcd$/, wantsTls ? "https" : "http");
    // Under a scheme that it knows, URL would forget a port of 80 or 443.
    const url = URL.parse(`etcd://${rest}`);
    const user = url?.username ? decodeUser(url) : undefined;
    // A password that was cut at one of these characters would be taken for an address, and printed.
    const cutPassword = /[?#]|\/.*@|^[^:]*@/.test(rest) || (url?.username && !user);
    if (!url?.hostname || !["http", "https"].includes(scheme) || cutPassword) {
      const form = "[http(s)://][USER:PASSWORD@]HOST[:PORT][/PATH]";
      throw refuse(`is not ${form}. In a password, write , / ? # and % as %2C %2F %3F %23 and %25.`);
    }
    if (wantsTls && scheme === "http") throw refuse("is an http URL, which would not use the files given for TLS");
    return { url: `${scheme}://${url.hostname}:${url.port || DEFAULT_PORT}${url.pathname.replace(/\/+$/, "")}`, user };
  });
}

/** Undefined if a % begins no escape. */
function decodeUser({ username, password }: URL): EtcdServer["user"] {
  try {
    return { name: decodeURIComponent(username), password: decodeURIComponent(password) };
  } catch {
    return undefined;
  }
}

/** Checks each file, as a failed handshake would not say which one is wrong. */
export function readTlsFiles(files: TlsFiles): Bun.TLSOptions {
  if (!files.cert !== !files.key) throw misconfigured("--discovery-cert and --discovery-key must be given together");
  if (!files.ca && !files.cert) return {};
  const ca = readPem(files, "ca", "certificate", (text) => new X509Certificate(text));
  const cert = readPem(files, "cert", "certificate", (text) => new X509Certificate(text));
  const key = readPem(files, "key", "private key without a passphrase", createPrivateKey);
  if (cert && key && !cert.parsed.checkPrivateKey(key.parsed)) {
    throw misconfigured(`--discovery-key ${files.key} is not the key of the certificate ${files.cert}`);
  }
  return { ca: ca?.text, cert: cert?.text, key: key?.text };
}

function readPem<T>(files: TlsFiles, which: keyof TlsFiles, contents: string, parse: (text: string) => T) {
  const path = files[which];
  if (!path) return undefined;
  let text: string | undefined;
  try {
    text = new TextDecoder().decode(readFileSync(path));
    return { text, parsed: parse(text) };
  } catch (error) {
    const problem = text === undefined ? `cannot be read: ${(error as Error).message}` : `holds no PEM ${contents}`;
    throw misconfigured(`--discovery-${which} ${path} ${problem}`);
  }
}
