module.exports = require("./load.cjs")("extras", "horovod/index.ts");
