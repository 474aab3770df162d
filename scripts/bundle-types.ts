// Reduces the declarations of all the source to those that the package's entry points reach.
import { join } from "node:path";
import { build } from "rolldown";
import { dts } from "rolldown-plugin-dts";
import { exports } from "../package.json";

const [from, to] = process.argv.slice(2);
const entries = Object.entries(exports).map(([path, { types }]) => [
  types.replace(/^\.\/types\/|\.ts$/g, ""),
  join(from, path, "index.d.ts"),
]);

await build({
  input: Object.fromEntries(entries),
  checks: { bundlerTimings: false },
  external: /^(node:|bun$|zod)/,
  plugins: [dts({ dtsOnly: true })],
  // Keep hashes and source paths out, so that these files change only when the API does.
  experimental: { attachDebugInfo: "none" },
  output: {
    dir: to,
    chunkFileNames: "api.d.ts",
    minifyInternalExports: false,
    manualChunks: (id, { getModuleInfo }) => (getModuleInfo(id)?.isEntry ? undefined : "api"),
  },
});
