// Which part of the topology is in view.

import { redraw } from "../redraw.js";

/** @import {Box} from "./geometry.js" */

const SCALES = { least: 0.1, fitted: 1, most: 2.5 };
const MARGIN = { x: 20, y: 56 };

export class Camera {
  size = { width: 0, height: 0 };
  x = 0;
  y = 0;
  scale = 1;
  isUpright = false;
  // Whether it glides to where it is, which it must not while it follows a hand.
  isGliding = false;
  #isMoved = false;
  #fittedTo = "";

  /**
   * Turn the graph if it is much larger that way. That is decided only when the view is new or is fitted again.
   * @param {(isUpright: boolean) => Box} boundsIf
   */
  orient(boundsIf) {
    if (this.#isMoved || this.#fittedTo === this.#sizeKey()) return;
    const [across, upright] = [false, true].map((each) => this.#scaleFor(boundsIf(each)));
    this.isUpright = this.size.width < this.size.height ? across < upright * 1.15 : upright > across * 1.15;
  }

  /**
   * Until the person moves it, it keeps everything in view, but moves only when something would be out of it.
   * @param {Box} bounds
   */
  follow(bounds) {
    const size = this.#sizeKey();
    if (this.#isMoved || (this.#fittedTo === size && this.#shows(bounds))) return;
    this.scale = this.#scaleFor(bounds);
    this.#centreOn(bounds);
    this.isGliding = this.#fittedTo === size || this.#fittedTo === "asked";
    this.#fittedTo = size;
  }

  fit() {
    this.#isMoved = false;
    this.#fittedTo = "asked";
    redraw();
  }

  /**
   * Bring something into view, large enough to read.
   * @param {Box} box
   */
  reveal(box, leastScale = 0) {
    if (this.#shows(box) && this.scale >= leastScale) return;
    this.scale = Math.max(this.scale, leastScale);
    this.#centreOn(box);
    this.#moved(true);
  }

  /** @type {(dx: number, dy: number) => void} */
  pan = (dx, dy) => {
    this.x += dx;
    this.y += dy;
    this.#moved(false);
  };

  /** @type {(factor: number, x?: number, y?: number) => void} */
  zoom = (factor, x = this.size.width / 2, y = this.size.height / 2) => {
    const change = Math.min(SCALES.most, Math.max(SCALES.least, this.scale * factor)) / this.scale;
    this.x = x - (x - this.x) * change;
    this.y = y - (y - this.y) * change;
    this.scale *= change;
    this.#moved(false);
  };

  #sizeKey() {
    // Not the height, which a banner changes.
    return String(this.size.width);
  }

  /** @param {Box} box */
  #scaleFor({ left, top, right, bottom }) {
    const [across, down] = [this.size.width - 2 * MARGIN.x, this.size.height - 2 * MARGIN.y];
    return Math.max(SCALES.least, Math.min(SCALES.fitted, across / (right - left), down / (bottom - top)));
  }

  /** @param {boolean} isGliding */
  #moved(isGliding) {
    this.#isMoved = true;
    this.isGliding = isGliding;
    redraw();
  }

  /** @param {Box} box */
  #centreOn({ left, top, right, bottom }) {
    this.x = Math.round((this.size.width - (left + right) * this.scale) / 2);
    this.y = Math.round((this.size.height - (top + bottom) * this.scale) / 2);
  }

  /** @param {Box} box */
  #shows({ left, top, right, bottom }) {
    const { x, y, scale, size } = this;
    const slack = MARGIN.y - 12;
    const isAcross = x + left * scale >= 0 && x + right * scale <= size.width;
    return isAcross && y + top * scale >= slack && y + bottom * scale <= size.height - slack;
  }
}
