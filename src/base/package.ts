/** The folder that holds package.json, as seen from this file or from a bundle. No other file asks where it lies. */
export const PACKAGE_ROOT: string = import.meta.dir.replace(/\/(src\/base|dist)$/, "");
