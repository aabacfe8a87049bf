// Access to the browser's local storage.

/** Returns `undefined` if the storage is full, or if the browser denies a saved file access to it. */
export function withStorage<T>(use: (storage: Storage) => T): T | undefined {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}
