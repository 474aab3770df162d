module.exports = require("./load.cjs")("extras", "training/index.ts");
