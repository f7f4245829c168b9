// What the user has chosen. It is kept in the page's address, so that it survives a reload and can be passed on.

/** @typedef {{choice: Choice | null, from: string, to: string}} Selection */

/** @returns {Selection} */
export function readSelection() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const [guid, port] = [fields.get("node") ?? "", fields.get("port") ?? ""];
  const choice = /^0x[0-9a-f]{16}$/.test(guid) ? { guid, port: /^\d+$/.test(port) ? Number(port) : null } : null;
  return { choice, from: fields.get("from") ?? "", to: fields.get("to") ?? "" };
}

/** @param {Selection} selection */
export function keepSelection({ choice, from, to }) {
  const fields = Object.entries({ node: choice?.guid ?? "", port: String(choice?.port ?? ""), from, to });
  history.replaceState(null, "", `#${new URLSearchParams(fields.filter(([, value]) => value))}`);
}
