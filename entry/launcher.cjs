module.exports = require("./load.cjs")("extras", "launcher/index.ts");
