// The line that says how far the page can be trusted. It goes by the browser's clock, so it needs no answer to age.

import { byId, update } from "./dom.js";
import { clock, count, duration } from "./format.js";

/** In seconds: how long an answer may take, and up to what age data is live. */
const [PATIENCE, LIVE] = [2.5, 4];
/** Data is stale when a round is this many seconds overdue. */
const OVERDUE = 30;

export class Status {
  /** @type {{size: string, read: number | null, interval: number} | null} */ known = null;
  /** @type {number | null} When the first request was made that has had no answer. */ waitingSince = null;
  hasFailed = false;
  /** @type {number | null} */ stoppedAt = null;

  constructor() {
    setInterval(() => this.show(), 250);
  }

  noteRequest() {
    this.waitingSince ??= Date.now();
  }

  noteFailure() {
    this.hasFailed = true;
  }

  /**
   * @param {Fabric} fabric
   * @param {State} state
   * @param {number} received When the state came.
   */
  noteAnswer({ nodes, cables, hosts }, { age, interval }, received) {
    const switches = nodes.filter(({ kind }) => kind === "switch").length;
    const size = nodes.length ? `${count(hosts.size, "host")}, ${count(switches, "switch")}, ${count(cables.length, "cable")}` : "";
    this.known = { size, read: age === null ? null : received - 1000 * age, interval };
    [this.waitingSince, this.hasFailed] = [null, false];
    this.show();
  }

  /** @param {boolean} hasStopped */
  noteStop(hasStopped) {
    this.stoppedAt = hasStopped ? (this.stoppedAt ?? Date.now()) : null;
    this.show();
  }

  show() {
    const [text, isStale] = this.describe();
    const read = this.known?.read;
    update(byId("summary"), [document.createTextNode(text)]);
    update(byId("as-of"), isStale && read ? [document.createTextNode(`at ${clock(read)}`)] : []);
    document.body.classList.toggle("stale", isStale);
  }

  /** @returns {[string, boolean]} */
  describe() {
    const since = (/** @type {number} */ time) => (Date.now() - time) / 1000;
    if (this.stoppedAt) return [`The fabric has stopped, at ${clock(this.stoppedAt)}. This is how it last looked`, true];
    const read = this.known?.read ? `read ${duration(since(this.known.read))} ago` : "not read yet";
    if (this.known && (this.hasFailed || since(this.waitingSince ?? Infinity) > PATIENCE)) {
      return [`softib watch does not answer. This was ${read}`, true];
    }
    if (!this.known) return this.hasFailed ? ["softib watch does not answer", true] : ["Reading the fabric…", false];
    if (!this.known.size) return ["The port that softib watch uses does not answer", true];
    const age = since(this.known.read ?? 0);
    return [`${this.known.size} · ${age < LIVE ? "live" : read}`, !document.hidden && age > this.known.interval + OVERDUE];
  }
}
