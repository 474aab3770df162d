export { registerBackend } from "./backends.ts";
export { initProcessGroup } from "./init.ts";
export { StepCoordinator, type StepCoordinatorOptions } from "./step-coordinator.ts";
export type { Backend, BackendFactory, ProcessGroup, ProcessGroupOptions } from "./types.ts";
