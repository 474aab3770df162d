import { native } from "../native/index.ts";

/**
 * Its one element is not zero once a peer is lost. A read of mapped memory then takes the native path, which throws,
 * so that a loop which waits for that peer ends. As a module's constant it costs compiled code a single load.
 */
export const FAILED_WORLDS: Int32Array = new Int32Array(native.failedWorlds());
