export { MessageLayer as Mail } from "./message-layer.ts"; // SHIM
