module.exports = require("./load.cjs")("core", "index.ts");
