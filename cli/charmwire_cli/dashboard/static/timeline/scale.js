// Which stretch of a period is in view, and where on the chart a moment is.

import { redraw } from "../redraw.js";

/** @import {Period} from "../types.js" */

const SHORTEST = 0.005;
const TICK_STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500].map((ms) => ms / 1000);
TICK_STEPS.push(1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600, 86400);
const TICK_PIXELS = 84;

export class TimeScale {
  width = 0;
  from = 0;
  to = 1;
  #whole = { id: "", from: 0, to: 1 };
  #isZoomed = false;

  /**
   * Until the person zooms in, it shows the whole period as that grows.
   * @param {Period} period
   * @param {number} width
   */
  follow({ id, start, end }, width) {
    const length = Math.max(end - start, 0.05);
    this.#isZoomed &&= id === this.#whole.id;
    this.#whole = { id, from: start - length * 0.02, to: start + length * 1.04 };
    this.width = width;
    if (!this.#isZoomed) ({ from: this.from, to: this.to } = this.#whole);
  }

  /** @param {number} time */
  x(time) {
    return ((time - this.from) / (this.to - this.from)) * this.width;
  }

  /**
   * Round numbers of seconds after `origin` that are in view.
   * @param {number} origin
   */
  ticks(origin) {
    const least = ((this.to - this.from) * TICK_PIXELS) / this.width;
    const step = TICK_STEPS.find((each) => each >= least) ?? least;
    const first = Math.max(0, Math.ceil((this.from - origin) / step));
    const amount = Math.max(0, Math.floor((this.to - origin) / step) - first + 1);
    return { step, offsets: Array.from({ length: amount }, (_, index) => (first + index) * step) };
  }

  /** @param {number} dx */
  pan(dx) {
    const shift = (dx / this.width) * (this.to - this.from);
    this.show(this.from - shift, this.to - shift);
  }

  /** @type {(factor: number, x?: number) => void} */
  zoom = (factor, x = this.width / 2) => {
    const length = Math.max((this.to - this.from) / factor, SHORTEST);
    const from = this.from + (x / this.width) * (this.to - this.from - length);
    this.show(from, from + length);
  };

  fit = () => this.show(this.#whole.from, this.#whole.to);

  /**
   * @param {number} from
   * @param {number} to
   */
  show(from, to) {
    const whole = this.#whole;
    const length = Math.min(Math.max(to - from, SHORTEST), whole.to - whole.from);
    this.from = Math.max(whole.from, Math.min(from, whole.to - length));
    this.to = this.from + length;
    this.#isZoomed = length < (whole.to - whole.from) * 0.999;
    redraw();
  }
}
