// The rows that the server sends. documents.py and forms.py make them. Times are the controller's, in seconds.

/**
 * @typedef {{kind: "away" | "missing" | "refused" | "bug", text: string}} Problem
 * @typedef {{state: string, message: string, since: number}} Status
 *
 * @typedef {{name: string, owner: string, dying: boolean, mayWrite: boolean, health: string, severity: number,
 *   message: string, states: Record<string, number>, paused: number, applications: number, units: number,
 *   machines: number}} Model
 * @typedef {{name: string, kind: "principal" | "subordinate" | "saas" | "consumer", origin: string, version: string,
 *   exposed: boolean, dying: boolean, status: Status}} Application
 * @typedef {{unit: string, condition: string, keys: string[], relations: string[], isWithdrawn: boolean,
 *   reason: string, since: number}} Tie
 * @typedef {{name: string, workload: Status, agent: Status, leader: boolean, machine: string, address: string,
 *   ports: string[], principal: string, dying: boolean, withdrawn: Tie[]}} Unit
 * @typedef {{application: string, endpoint: string, role: string, remote: boolean}} End
 * @typedef {{id: number, ends: End[], interface: string, containerScope: boolean, status: string, message: string,
 *   offer: string}} Relation
 * @typedef {{application: string, url: string, endpoints: string[], connected: number}} Offer
 * @typedef {{column: number, row: number}} Cell
 * @typedef {{relation: number, application: string, keys: string, isWithdrawal: boolean, count: number}} Write
 * @typedef {{time: number, subject: string, text: string, tone: string, times: number}} Activity
 *
 * @typedef {{subject: string, summary: string, details: string[], stderr: string}} Explanation
 * @typedef {{name: string, type: string, description: string, default: string | null, value: string | null,
 *   isSet: boolean}} Option
 * @typedef {{name: string, type: string, description: string, default: string | null, required: boolean,
 *   choices: string[]}} Field
 * @typedef {{name: string, description: string, fields: Field[]}} Action
 * @typedef {{key?: string, type: string, text?: string, children?: Tree[]}} Tree
 * @typedef {{id: number, unit: string, action: string, state: string, enqueued: number, log: string[],
 *   results: Tree | null, message: string, output: string}} Task
 * @typedef {{time: number, source: string, level: string, module: string, message: string}} LogLine
 *
 * @typedef {{writer: string, how: string, time: number, span: string}} Author
 * @typedef {{key: string, value: string | null, tree: Tree | null, author: Author | null, tie: Tie | null}} Entry
 * @typedef {{owner: string, side: number, isAbsent: boolean,  entries: Entry[],
 *   omitted: number}} Bag
 *
 * @typedef {{id: number, kind: string, target: string, hook: string, when: string, once: boolean,
 *   author: string}} Gate
 * @typedef {{bag?: string, key: string, old: string | null, new: string | null}} Change
 * @typedef {{unit: string, gate: number, when: string, hook: string, remoteUnit: string, since: number,
 *   changes: Change[], otherChanges: string[]}} Pause
 *
 * @typedef {{id: string, kind: string, lane: string, label: string, detail: string, start: number,
 *   end: number | null, result: string, trigger: string, triggered: number, lockWait: number}} Span
 * @typedef {Span & {cause: string, relation: number | null, effects: string[], woken: Span[],
 *   wokenTotal: number}} SpanDetails
 * @typedef {{id: string, title: string, start: number, end: number, hooks: number}} Period
 * @typedef {{period: Period, links: {span: string, seconds: number, waited: string}[],
 *   shares: Record<string, number>}} Path
 *
 * @typedef {{number: number, text: string, command: string, address: string, isLast: boolean}} Caption
 */

/**
 * Each topic's tables, with the type of their rows.
 * @typedef {object} Topics
 * @property {{models: Model, about: {user: string, isSuperuser: boolean, controller: string}}} models
 * @property {{about: Caption}} story
 * @property {{about: {uuid: string, state: string, message: string, clockOffset: number},
 *   nodes: Application, units: Unit,
 *   relations: Relation, offers: Offer, cells: Cell, channels: {row: number}, writes: Write,
 *   activity: Activity, machines: {isForSuperusers: boolean}}} model
 * @property {{about: {parts: Explanation[], loops: string[][]}}} why
 * @property {{about: {summary: string, hooks: string[]}, options: Option, actions: Action}} charm
 * @property {{lines: LogLine}} log
 * @property {{tasks: Task}} tasks
 * @property {{about: Relation, bags: Bag}} relation
 * @property {{gates: Gate, pauses: Pause}} gates
 * @property {{about: Path, periods: Period, spans: Span}} timeline
 * @property {{about: SpanDetails, lines: LogLine}} span
 */

export {};
