module.exports = require("./load.cjs")("extras", "testing/index.ts");
