// Requests to softib watch.

/**
 * @template T
 * @param {string} path
 * @returns {Promise<T>}
 */
export async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(20000) });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

/**
 * Keeps a request waiting for the news that the fabric has stopped, since the server ends as soon as it has told it.
 * @param {(hasStopped: boolean) => void} tell
 */
export async function awaitStop(tell) {
  for (;;) {
    /** @type {boolean | null} */
    const hasStopped = await get("stopped").catch(() => null);
    if (hasStopped !== null) tell(hasStopped);
    if (hasStopped !== false) await new Promise((resolve) => setTimeout(resolve, 300));
  }
}
