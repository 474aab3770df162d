export { x86Fence as fence } from "./atomics.ts"; // SHIM
