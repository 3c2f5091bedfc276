// The spec being edited, and the result of its last check.

import { waitRetryDelay, fetchWithSession, showOffline } from "../session.js";
import { Cursor } from "./cursor.js";

const REQUEST_TIMEOUT_MS = 90_000; // exceeds the server's timeout for a check; a lost connection may raise no error
const UNAVAILABLE_STATUSES = [502, 503, 504]; // a proxy's responses while the server is down

/**
 * `text` is the YAML and `document` is the form's data. The server derives one from the other, depending on which
 * was edited last. It applies the form's edits to the text, which preserves comments. `moves` lists the entries
 * that the form has renamed, reordered or removed since then, so that their comments move too.
 *
 * `inactiveSettings` holds what a change of type removed from the document (see inactive.js), and
 * `detachedComments` the comments of removed entries, which the server writes back when an entry returns.
 *
 * Events: "edited", "checked" (`checkResult` changed), "restructured" (the form must be rendered again),
 * "infokeys" (`infoKeys` changed).
 */
export class Draft extends EventTarget {
  #editCount = 0;
  #pendingCheck = null;
  #pendingRetry = null;
  #describedEnvJson; // the `env` section, as JSON, that `environment` describes
  #autoEncodersContext; // the environment id and the learner types at the last check, as JSON
  #infoKeysEnvJson; // the `env` section, as JSON, for which `infoKeys` was last requested

  constructor({ schema, environments, sourceRuns, urls, text, isFork }) {
    super();
    Object.assign(this, { schema, environments, sourceRuns, urls, text, isFork });
    this.document = null;
    this.isTextStale = false;
    this.moves = [];
    this.inactiveSettings = [];
    this.detachedComments = [];
    this.checkResult = { problems: [] };
    this.environment = {};
    this.autoEncoders = {}; // by module id, from the last check that found no problems
    this.infoKeys = [];
    this.root = new Cursor(this, schema);
  }

  get agents() {
    return this.environment.agents ?? [];
  }

  get moduleIds() {
    return Object.keys(this.root.getChild("modules").contents);
  }

  /** The serializable state, from which the server or a reloaded page rebuilds the draft. */
  get state() {
    return {
      text: this.text,
      document: this.isTextStale ? this.document : null,
      moves: this.moves,
      inactive_settings: this.inactiveSettings,
      detached_comments: this.detachedComments,
    };
  }

  emit(name, detail) {
    this.dispatchEvent(new CustomEvent(name, { detail }));
  }

  /** Restores a `state` and checks it. */
  load({ text, document, moves, inactive_settings: inactiveSettings = [], detached_comments: detachedComments = [] }) {
    Object.assign(this, { text, document, moves, inactiveSettings, detachedComments, isTextStale: document !== null });
    this.check();
  }

  edit(document) {
    this.load({ ...this.state, document });
    this.emit("edited");
  }

  editText(text) {
    this.load({ ...this.state, text, document: null, moves: [] });
    this.emit("edited");
  }

  /** Starts again from an unrelated spec, without the inactive settings and comments of this one. */
  replaceText(text) {
    Object.assign(this, { inactiveSettings: [], detachedComments: [] });
    this.editText(text);
  }

  /** Records that the entries of the map or list at `path` move to the keys in `to`, and that the others are removed. */
  addMove(path, to) {
    this.moves.push({ path, to });
    this.inactiveSettings = this.inactiveSettings.flatMap((record) => {
      const name = record.path[path.length];
      if (name === undefined || path.some((key, index) => key !== record.path[index])) return [record];
      return Object.hasOwn(to, name) ? [{ ...record, path: record.path.with(path.length, to[name]) }] : [];
    });
  }

  /** Schedules a check. One request runs at a time, and the next one covers all edits made meanwhile. */
  check() {
    this.#editCount++;
    this.#pendingCheck ??= this.#checkLatest().finally(() => (this.#pendingCheck = null));
  }

  async waitForCheck() {
    while (this.#pendingCheck) await this.#pendingCheck;
  }

  async #checkLatest() {
    await null; // an action may make several edits
    let editCount;
    do {
      editCount = this.#editCount;
      const isFormCheck = this.isTextStale; // it may change during the request
      const result = await this.post("check", isFormCheck ? { document: this.document } : { text: this.text });
      if (editCount !== this.#editCount) continue;
      if (!isFormCheck && !this.isTextStale && !result.requestFailed) this.document = result.document ?? null;
      const isEnvDescribed = JSON.stringify(this.root.getChild("env").contents) === this.#describedEnvJson;
      if (!isEnvDescribed) await this.#describeEnvironment();
      if (editCount !== this.#editCount) continue;
      this.checkResult = result;
      this.#updateAutoEncoders(result);
      this.emit("checked");
      // Editing a plugin changes the description of the same `env`. This request does not delay the diagram.
      if (isEnvDescribed) await this.#describeEnvironment();
    } while (editCount !== this.#editCount);
  }

  /** A check with problems has no encoders. The previous ones stay, unless the environment id or a learner changed. */
  #updateAutoEncoders({ auto_encoders: autoEncoders }) {
    if (!this.document) return;
    const learnerTypes = this.root.getChild("modules").children.map((module) => module.getChild("learner").type);
    const context = JSON.stringify([this.root.getChild("env").getChild("id").value, learnerTypes]);
    if (autoEncoders || context !== this.#autoEncodersContext) this.autoEncoders = autoEncoders ?? {};
    this.#autoEncodersContext = context;
  }

  async #describeEnvironment() {
    if (!this.document) return;
    const env = this.root.getChild("env");
    const [envJson, envId] = [JSON.stringify(env.contents), env.getChild("id").value];
    const description = await this.post("environment", { env: env.contents });
    if (description.requestFailed) return;
    if (description.agents) this.#describedEnvJson = envJson;
    // A partly typed setting keeps the previous description. A different id, or a plugin that now fails, clears it.
    else if (envId === this.environment.id && envJson !== this.#describedEnvJson) return;
    const environment = description.agents ? description : {};
    if (JSON.stringify(environment) === JSON.stringify(this.environment)) return;
    this.environment = environment;
    this.#infoKeysEnvJson = undefined;
    this.emit("restructured", []);
  }

  /** Sets `infoKeys` to the `info` keys of the evaluation's environment, unless they are known or being requested. */
  async loadInfoKeys() {
    await this.waitForCheck();
    if (!this.document) return;
    const [training, heldOut] = [this.root.getChild("env"), this.root.getChild("evaluation").getChild("env")].map(({ contents }) => contents);
    const kwargs = heldOut.kwargs === null ? {} : { ...training.kwargs, ...heldOut.kwargs };
    const env = { ...training, ...heldOut, kwargs };
    const envJson = JSON.stringify(env);
    if (envJson === this.#infoKeysEnvJson) return;
    this.#infoKeysEnvJson = envJson;
    const { info_keys: infoKeys = [], requestFailed } = await this.post("info_keys", { env });
    if (envJson !== this.#infoKeysEnvJson) return;
    if (requestFailed) this.#infoKeysEnvJson = undefined;
    else if (JSON.stringify(infoKeys) !== JSON.stringify(this.infoKeys)) {
      this.infoKeys = infoKeys;
      this.emit("infokeys");
    }
  }

  /** Applies the form's edits to `text`. Returns false if the request failed. */
  async writeText() {
    await this.waitForCheck();
    if (!this.isTextStale) return true;
    const document = this.document;
    const result = await this.post("yaml", this.state);
    if (result.text === undefined) return this.reportFailure(result);
    if (document !== this.document) return this.writeText(); // edited meanwhile
    Object.assign(this, { text: result.text, detachedComments: result.detached_comments, isTextStale: false, moves: [] });
    return true;
  }

  reportFailure(result) {
    this.checkResult = result;
    this.emit("checked");
    return false;
  }

  /** Returns the server's JSON, or a problem with `requestFailed`. While the server is unavailable, the check is retried. */
  async post(action, body) {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const signal = action === "start" ? null : AbortSignal.timeout(REQUEST_TIMEOUT_MS); // Start may wait for a sign-in
    let status;
    try {
      const response = await fetchWithSession(this.urls[action], { ...options, signal });
      if (response.ok) {
        const result = await response.json();
        showOffline(false);
        return result;
      }
      status = response.status;
    } catch {
      // no connection, or a timeout
    }
    const isUnavailable = status === undefined || UNAVAILABLE_STATUSES.includes(status);
    showOffline(isUnavailable);
    if (isUnavailable) this.#scheduleRetry();
    const message = `The server ${isUnavailable ? "does not respond" : `failed (status ${status})`}. Your draft is kept in this tab.`;
    return { requestFailed: true, problems: [{ path: [], key: "", message }] };
  }

  #scheduleRetry() {
    this.#pendingRetry ??= waitRetryDelay().then(() => {
      this.#pendingRetry = null;
      this.check();
    });
  }
}
