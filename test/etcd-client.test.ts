// What can be checked with no etcd. test/system/etcd.test.ts has the real one.
import { describe, expect, test } from "bun:test";
import fc from "fast-check";
import { EtcdClient } from "../src/launcher/etcd/client.ts";
import { JobKeys } from "../src/launcher/etcd/keys.ts";
import { parseServers } from "../src/launcher/etcd/servers.ts";
import { runJob } from "./support/jobs.ts";

describe("a discovery server's address", () => {
  test.each([
    ["etcd1", "http://etcd1:2379"],
    [" etcd://etcd1:4001/ ", "http://etcd1:4001"],
    ["etcd1:80", "http://etcd1:80"],
    ["HTTPS://etcd1:443", "https://etcd1:443"],
    ["https://etcd1:8443/team/etcd/", "https://etcd1:8443/team/etcd"],
    ["https://me:1234@etcd1/a:1", "https://etcd1:2379/a:1"],
    ["[::1]:80", "http://[::1]:80"],
    ["[::1]", "http://[::1]:2379"],
  ])("%p is %p", (text, url) => expect(parseServers(text, {})).toMatchObject([{ url }]));

  test("is never plain HTTP once a file for TLS is given", () => {
    expect(parseServers("etcd1", { ca: "ca.pem" })).toMatchObject([{ url: "https://etcd1:2379" }]);
    expect(() => parseServers("etcd1,http://etcd2", { ca: "ca.pem" })).toThrow(/entry 2 .* is an http URL/);
  });

  test("carries any password that is escaped", () => {
    const roundTrip = (password) =>
      expect(parseServers(`me:${encodeURIComponent(password)}@etcd1`, {})).toEqual([
        { url: "http://etcd1:2379", user: { name: "me", password } },
      ]);
    fc.assert(fc.property(fc.string({ unit: "grapheme" }), roundTrip), { seed: 1 });
  });

  test.each([..."/?#,%"])("is refused unquoted if its password has a bare %s", (character) => {
    const parse = () => parseServers(`me:1234${character}secret@etcd1`, {});
    expect(parse).toThrow("In a password, write");
    expect(parse).not.toThrow(/1234|secret/);
  });

  test.each(["", "etcd1,", "ftp://etcd1", "etcd1:port", "etcd1:70000", "etcd 1"])("%p is refused", (text) =>
    expect(() => parseServers(text, {})).toThrow("is not [http(s)://]"),
  );
});

/** Answers every request alike, and keeps their paths. */
function serve(respond) {
  const paths = [];
  const fetch = (request) => {
    paths.push(new URL(request.url).pathname);
    return respond();
  };
  const server = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch });
  return { paths, address: server.url.host, [Symbol.dispose]: () => server.stop(true) };
}

const logIn = (address, files = {}) =>
  new EtcdClient(`me:secret@${address}`, files, 5000).connect(new AbortController().signal);

describe("a server that is not etcd", () => {
  test.each([
    [200, "", "configuration", "with an empty reply"],
    [200, "null", "configuration", 'with "null"'],
    [200, "{}", "configuration", 'with "{}"'],
    [200, "<html>", "configuration", 'with "<html>"'],
    [404, "Not Found\n", "configuration", 'with HTTP status 404 and "Not Found"'],
    [502, "", "network", "with HTTP status 502 and an empty reply"],
  ])("is named as one when it answers %p %p", async (status, body, kind, answer) => {
    using server = serve(() => new Response(body, { status }));
    const message = `it answered auth/authenticate ${answer}, which etcd 3.4 or later does not`;
    await expect(logIn(server.address)).rejects.toMatchObject({ kind, message });
  });

  test("cannot send the password on by a redirect", async () => {
    using target = serve(() => new Response());
    using server = serve(() => Response.redirect(`http://${target.address}/`, 307));
    await expect(logIn(server.address)).rejects.toThrow("HTTP status 307");
    expect(target.paths).toEqual([]);
  });
});

test("files for TLS that are missing are named", async () => {
  using server = serve(() => new Response());
  await expect(logIn(server.address, { ca: "/no/ca.pem" })).rejects.toThrow("--discovery-ca /no/ca.pem cannot be read");
  await expect(logIn(server.address, { key: "host.key" })).rejects.toThrow("must be given together");
});

test("a key under the job's name that Phyllo did not write is named", () => {
  for (const text of ["", "null", "junk", '{"identity":7}']) {
    const kv = { key: btoa("phyllo/elastic/1/job/x"), value: btoa(text) };
    expect(() => new JobKeys("job", {}, "host").apply({ kv })).toThrow("did not write its key phyllo/elastic/1/job/x");
  }
});

test.concurrent.each([
  ["an elastic job", "elastic-faults", { pes: 1, args: ["none"] }, "need a --discovery-server"],
  [
    "phyllo run",
    "launch-hello",
    { pes: 1 },
    "or leave out --min-np, --max-np, --reset-limit and the --discovery flags",
  ],
  ["plain Bun", "launch-hello", { launcher: [] }, "need a --discovery-server"],
  ["a process group", "group-meet", { launcher: [], args: ['{"rank":0,"worldSize":1}'] }, "need a --discovery-server"],
])("files for TLS, with no etcd, are refused by %s", async (_, program, options, reason) => {
  const { exitCode, stdout, stderr } = await runJob(program, { ...options, env: { PHYLLO_DISCOVERY_CA: "ca.pem" } });
  expect([exitCode, stdout + stderr]).toEqual([1, expect.stringContaining(reason)]);
});

test.concurrent.each(["http", "https"])("a job goes to its %s URL, and never to a proxy", async (scheme) => {
  let proxied = 0;
  const open = (socket) => {
    proxied++;
    socket.end();
  };
  using proxy = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { open, data() {} } });
  using server = serve(() => new Response());
  const names = ["http_proxy", "https_proxy", "all_proxy"].flatMap((name) => [name, name.toUpperCase()]);
  const env = {
    ...Object.fromEntries(names.map((name) => [name, `http://127.0.0.1:${proxy.port}`])),
    no_proxy: undefined,
    NO_PROXY: undefined,
    PHYLLO_DISCOVERY_SERVER: `${scheme}://me:secret@${server.address}/under/here`,
  };
  const config = JSON.stringify({ elastic: { state_broadcast_timeout: 1 } });
  const { exitCode, stderr } = await runJob("elastic-faults", { pes: 1, args: ["none", config], env });
  expect([exitCode, proxied]).toEqual([1, 0]);
  expect(stderr).toContain(`etcd at ${scheme}://${server.address}/under/here: `);
  expect(stderr).not.toContain("secret");
  expect(server.paths).toEqual(scheme === "http" ? ["/under/here/v3/auth/authenticate"] : []);
});
