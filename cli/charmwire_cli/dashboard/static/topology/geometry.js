// From the server's grid to pixels: where each application is, and the line of each relation.
//
// Lines are worked out along (u) and across (v) the columns. Upright, the columns become rows.

/** @import {Cell, Relation} from "../types.js" */
/**
 * @typedef {{x: number, y: number}} Point
 * @typedef {{left: number, top: number, right: number, bottom: number}} Box
 * @typedef {{line: string, arrow: string, label: Point}} Route From the requirer to the provider.
 * @typedef {[number, number]} Spot Along and across.
 */

export const NODE = { width: 216, height: 78 };
const LABEL = { width: 104, height: 22 };

export class Geometry {
  /**
   * @param {Map<string, Cell>} cells
   * @param {boolean} isUpright
   */
  constructor(cells, isUpright) {
    this.cells = cells;
    this.isUpright = isUpright;
    this.length = isUpright ? NODE.height : NODE.width;
    this.breadth = isUpright ? NODE.width : NODE.height;
    this.gap = isUpright ? 68 : 120;
    this.rowPitch = this.breadth + 56;
  }

  /**
   * The centre of an application.
   * @param {string} name
   */
  centre(name) {
    return this.#point(this.#spot(name));
  }

  /**
   * Everything, with room for loops and labels.
   * @param {Iterable<Route>} routes
   * @returns {Box}
   */
  bounds(routes) {
    const boxes = [
      ...[...this.cells.keys()].map((name) => boxAround(this.centre(name), NODE)),
      ...[...routes].map(({ label }) => boxAround(label, LABEL)),
    ];
    const [left, top] = [Math.min(...boxes.map((b) => b.left)), Math.min(...boxes.map((b) => b.top))];
    return {
      left,
      top,
      right: Math.max(...boxes.map((b) => b.right)),
      bottom: Math.max(...boxes.map((b) => b.bottom)),
    };
  }

  /**
   * @param {Relation[]} relations In a steady order, each with both ends on the grid.
   * @param {Map<string, {row: number}>} channels
   * @returns {Map<number, Route>}
   */
  routes(relations, channels) {
    const pairs = relations.filter(({ ends }) => ends.length === 2);
    const ports = this.#ports(pairs, channels);
    /** @type {Map<number, Route>} */
    const routes = new Map();
    /** @type {Point[]} */
    const labels = [];
    for (const { id, ends } of pairs) {
      const [head, tail] = ends.flatMap((end) => ports.get(`${id} ${end.application}`) ?? []);
      const curves = this.#curves(tail, head, (channels.get(String(id))?.row ?? 0) * this.rowPitch, id);
      const middle = curves[Math.floor(curves.length / 2)];
      const places = [0.5, 0.36, 0.64, 0.26, 0.74].map((t) => this.#point(along(middle, t)));
      const label = places.find((place) => !labels.some((other) => overlap(place, other))) ?? places[0];
      labels.push(label);
      const [u, v] = head.at;
      const back = u + 7 * head.side;
      routes.set(id, {
        line: `M${this.#text(tail.at)}${curves.map((curve) => `C${this.#text(...curve.slice(1))}`).join("")}`,
        arrow: `M${this.#text([u, v], [back, v - 4], [back, v + 4])}z`,
        label,
      });
    }
    const peers = relations.filter(({ ends }) => ends.length === 1);
    for (const [name, own] of Map.groupBy(peers, ({ ends }) => ends[0].application)) {
      for (const [index, { id }] of own.entries()) routes.set(id, this.#loop(name, index));
    }
    return routes;
  }

  /**
   * Where each relation meets each of its applications: on the side that faces the other, in the order that
   * they leave in, so that they do not cross.
   * @param {Relation[]} pairs
   * @param {Map<string, {row: number}>} channels
   */
  #ports(pairs, channels) {
    const meetings = pairs.flatMap(({ id, ends }) =>
      ends.map(({ application }, index) => {
        const [own, other] = [this.#spot(application), this.#spot(ends[1 - index].application)];
        const isFar = Math.abs(other[0] - own[0]) > this.length + this.gap + 1;
        const heading = isFar ? (channels.get(String(id))?.row ?? 0) * this.rowPitch : other[1];
        return { id, application, own, heading, side: Math.sign(other[0] - own[0]) || 1 };
      }),
    );
    /** @type {Map<string, {at: Spot, side: number}>} */
    const ports = new Map();
    for (const group of Map.groupBy(meetings, ({ application, side }) => `${application} ${side}`).values()) {
      const spacing = Math.min(this.breadth / 5, (this.breadth - 24) / group.length);
      group.sort((a, b) => a.heading - b.heading);
      for (const [index, { id, application, own, side }] of group.entries()) {
        const across = own[1] + (index - (group.length - 1) / 2) * spacing;
        ports.set(`${id} ${application}`, { at: [own[0] + (side * this.length) / 2, across], side });
      }
    }
    return ports;
  }

  /**
   * Cubic curves, each of four spots. They bend only between columns, and cross a column only along the channel.
   * @param {{at: Spot, side: number}} tail
   * @param {{at: Spot, side: number}} head
   * @param {number} channel
   * @param {number} id
   * @returns {Spot[][]}
   */
  #curves({ at: from, side }, { at: to, side: otherSide }, channel, id) {
    if (side === otherSide) {
      const out = from[0] + this.gap * (0.6 + (id % 3) * 0.08);
      return [[from, [out, from[1]], [out, to[1]], to]];
    }
    if (Math.abs(to[0] - from[0]) <= this.gap + 1) return [bend(from, to)];
    const level =
      [from[1], to[1]].find((v) => Math.abs(v - channel) < this.breadth / 2) ?? channel + ((id % 3) - 1) * 5;
    /** @type {Spot[]} */
    const [enter, leave] = [
      [from[0] + side * this.gap, level],
      [to[0] - side * this.gap, level],
    ];
    return [bend(from, enter), bend(enter, leave), bend(leave, to)];
  }

  /**
   * A peer relation is a handle on a side that no other relation uses: the first on one, the second on the other.
   * @param {string} name
   * @param {number} index
   * @returns {Route}
   */
  #loop(name, index) {
    const [u, v] = this.#spot(name);
    const sign = index % 2 === Number(this.isUpright) ? -1 : 1;
    const [width, height] = this.isUpright ? [46, 38] : [72, 26];
    const end = u + this.length / 2 - 16 - Math.floor(index / 2) * (width + 12);
    const [start, edge] = [end - width, v + (sign * this.breadth) / 2];
    const out = edge + sign * height;
    const line = `M${this.#text([start, edge])}C${this.#text([start, out], [end, out], [end, edge])}`;
    const label = this.#point([end - width / 2, edge + sign * height * 0.75]);
    return { line, arrow: "", label };
  }

  /**
   * @param {string} name
   * @returns {Spot}
   */
  #spot(name) {
    const { column = 0, row = 0 } = this.cells.get(name) ?? {};
    return [column * (this.length + this.gap), row * this.rowPitch];
  }

  /** @param {Spot} spot */
  #point([u, v]) {
    return this.isUpright ? { x: v, y: u } : { x: u, y: v };
  }

  /** @param {...Spot} spots */
  #text(...spots) {
    return spots.map((spot) => Object.values(this.#point(spot)).map(Math.round).join(",")).join(" ");
  }
}

/**
 * @param {Spot} from
 * @param {Spot} to
 * @returns {Spot[]}
 */
function bend(from, to) {
  const middle = (from[0] + to[0]) / 2;
  return [from, [middle, from[1]], [middle, to[1]], to];
}

/**
 * @param {Spot[]} curve
 * @param {number} t
 * @returns {Spot}
 */
function along(curve, t) {
  const weights = [(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t ** 2, t ** 3];
  const sum = (/** @type {number} */ axis) => weights.reduce((total, weight, i) => total + weight * curve[i][axis], 0);
  return [sum(0), sum(1)];
}

/**
 * @param {Point} a
 * @param {Point} b
 */
function overlap(a, b) {
  return Math.abs(a.x - b.x) < LABEL.width * 0.7 && Math.abs(a.y - b.y) < LABEL.height;
}

/**
 * @param {Point} centre
 * @param {{width: number, height: number}} size
 * @returns {Box}
 */
export function boxAround({ x, y }, { width, height }) {
  return { left: x - width / 2, top: y - height / 2, right: x + width / 2, bottom: y + height / 2 };
}
