// Meets the other PEs at the launcher and opens no world. It outlasts SIGTERM, so that a failed job leaves it time to.
process.on("SIGTERM", () => {});
const { resolveSettings } = await import("../../src/base/settings.ts");
const { joinJob } = await import("../../src/bootstrap/join.ts");

const bootstrap = await joinJob(resolveSettings());
await bootstrap.barrier("init");
console.log("passed");
await bootstrap.close();

export {};
