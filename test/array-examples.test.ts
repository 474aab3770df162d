import { afterAll, describe, expect, test } from "bun:test";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { readEdgeList } from "../examples/edge-list.ts";
import { configs, runJob } from "./support/jobs.ts";
import { byMatrix } from "./support/matrix.ts";

const folder = mkdtempSync(join(tmpdir(), "phyllo-graph-"));
afterAll(() => rmSync(folder, { recursive: true }));

function save(content) {
  const path = join(folder, Bun.hash(content).toString(16));
  writeFileSync(path, content);
  return path;
}

describe("an edge list", () => {
  test.each([
    ["spaces", "7 1000\n  1000   3 \n"],
    ["tabs, comments and blank lines", "# A graph\n# From\tTo\n\n7\t1000\n% more\n1000\t3 # last"],
    ["commas, a header and CRLF", "a,b\r\n7,1000\r\n1000, 3\r\n,\r\n"],
    ["semicolons, quotes, a title and a byte order mark", '\ufeffRoads in 2020;\n"a";"b"\n"7";"1000"\n"1000";"3"\n'],
    ["weights", "7 1000 0,5\n1000 3 2\n"],
    ["row numbers", ",a,b\n0,7,1000\n1,1000,3\n"],
    ["named columns", "weight,target,source\n1,1000,7\n2,3,1000\n"],
    ["R's row names", '"from" "to"\n"1" 7 1000\n"2" 1000 3\n'],
    ["R's row names under any header", '"a","b","c"\n"1",7,1000,5\n"2",1000,3,5\n'],
    ["pandas' numbered columns and rows", ",0,1\n0,7,1000\n1,1000,3\n"],
    ["other separators in labels", "a,b,label\n7,1000,x;y\n1000,3,x\ty z\n"],
    ["spaces in labels between tabs", "7\t1000\tNew York\n1000\t3\t\n"],
    ["quoted separators", 'label,from,to\n"a, ""b"", # c",7,1000\nd,1000,3\n'],
    ["a # in labels", "label,from,colour,to\nRoom #1,7,#ff0000,1000\nC#,1000,red,3\n"],
    ["networkx's attributes", "7 1000 {}\n1000 3 {'weight': 3, 'c': 1}\n"],
    ["an empty last cell", "from,to,weight\n7,1000,\n1000,3,4\n"],
    ["a stray last separator", "7,1000,\n1000,3\n"],
    ["tabs and spaces mixed", "7\t\t1000\n1000 3\n"],
    ["names that only begin like an end's", "from_id,topic_id,to_id\n7,9,1000\n1000,9,3\n"],
    ["longer names for the ends", "total,fromUser,toUser\n9,7,1000\n9,1000,3\n"],
    ["several names like an end's", "source_type,SourceNodeId,target\n9,7,1000\n9,1000,3\n"],
    ["edge numbers before numbered names", "id,node1,node2\n0,7,1000\n1,1000,3\n"],
    ["numbers in its names", "Node 1\tNode 2\n7\t1000\n1000\t3\n"],
    ["numbers saved as floats", "7.0 1e+03\r1000.0 3.0\r"],
    ["a Matrix Market size line", "%%MatrixMarket matrix coordinate pattern general\n1000 1000 2\n7 1000\n1000 3\n"],
    ["gzip", Bun.gzipSync("7 1000\n1000 3\n")],
    ["UTF-16", Buffer.from("\ufeff7 1000\n1000 3\n", "utf16le")],
  ])("may have %s", async (_, content) => {
    expect(await readEdgeList(save(content))).toEqual({ names: [7, 1000, 3], ends: [0, 1, 1, 2] });
  });

  test.each([
    ["1 2\n3\n", /line 2, "3", has 1 columns, but line 1 has 2/],
    ["1,2\n1,000,3\n", /line 2.* has 3 columns/],
    ["1,2,5\n1,234,3,\n", /line 2.* has 4 columns/],
    ["from to\n1 5 6\n", /line 2.* Name every column/],
    ["id,a,b\n0,5,6\n", /line 2.* Name every column/],
    ["from_a,from_b,to\n0,5,6\n", /line 2.* Name every column/],
    ["from node to node weight\n5 6 1\n", /line 2.* Name every column/],
    ["1 2\n1.000 3\n", /line 2.* needs a vertex number .* in column 1/],
    ["a,b\nNaN,2\n2,3\n", /line 2.* in column 1/],
    [",2\n2,3\n", /line 1.* in column 1/],
    ["1.23457E+11 2\n", /line 1.* in column 1/],
    ["1,2\n#DIV/0!,3\n", /line 2.* in column 1/],
    ["1 -2\n", /line 1.* in column 2/],
    ["1 x\n2 3\n", /line 1.* in column 2/],
    ["ann bob\nbob eve\n", /no line has an edge/],
    ["", /no line has an edge/],
  ])("is refused if it is %j", async (content, message) => {
    await expect(readEdgeList(save(content))).rejects.toThrow(message);
  });
});

describe.each(configs(byMatrix(["shm"], ["shm", "tcp"])))("on %s", (config) => {
  test("the graph example finds the triangles and levels of a known graph", async () => {
    // A clique of 60 with each edge both ways and a loop at each vertex, a tail of 3, and a triangle apart.
    const clique = Array.from({ length: 3600 }, (_, at) => `${10 * Math.floor(at / 60)} ${10 * (at % 60)}`);
    const path = save([...clique, "0 1", "1 2", "2 3", "5 6", "6 7", "7 5"].join("\n"));
    const { stdout, stderr } = await runJob("examples/graph.ts", {
      config,
      pes: 3,
      args: [path, "--source", "3", "--json"],
    });
    expect(stderr).toBe("");
    expect(JSON.parse(stdout)).toEqual({
      vertices: 66,
      edges: (60 * 59) / 2 + 6,
      triangles: (60 * 59 * 58) / 6 + 1,
      source: 3,
      reached: 63,
      levels: [1, 1, 1, 1, 59],
    });
  });
});

test("the graph example names a missing file in one line", async () => {
  const { exitCode, stderr } = await runJob("examples/graph.ts", { args: [join(folder, "absent")] });
  expect(exitCode).toBe(1);
  expect(stderr).toMatch(/^[^\n]*absent: there is no such file\n$/);
});
