if (typeof Bun === "undefined") throw new Error("Phyllo runs on Bun (https://bun.com), not on Node.js.");

const root = __dirname.slice(0, -"/entry".length);

/** Takes a module of src/ from its bundle in dist/. A checkout uses no bundle, which would go stale at the next edit. */
module.exports = (bundle, module) => {
  const file = `${root}/dist/${bundle}.cjs`;
  const bundled = root.includes("/node_modules/") && Bun.file(file).size > 0;
  return { ...(bundled ? require(file).offers[module]() : require(`${root}/src/${module}`)) };
};
