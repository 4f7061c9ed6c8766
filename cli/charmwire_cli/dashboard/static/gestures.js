// Dragging and pinching, by mouse or by touch.

/** @typedef {PointerEvent & {currentTarget: HTMLElement}} Event */

// A press that moves less than this is a click.
const SLACK = 4;

/** @type {Map<number, {x: number, y: number}>} */
const pointers = new Map();

/**
 * The props of an element that can be dragged and pinched. The links in it can still be clicked.
 * @param {(dx: number, dy: number) => void} pan
 * @param {(factor: number, x: number, y: number) => void} zoom About a point of the element.
 */
export function gestures(pan, zoom) {
  const release = (/** @type {Event} */ event) => pointers.delete(event.pointerId);
  return {
    onpointerdown(/** @type {Event} */ event) {
      if (event.isPrimary) pointers.clear();
      if (event.button === 0) pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
    },
    onpointermove(/** @type {Event} */ { pointerId, clientX: x, clientY: y, buttons, currentTarget: element }) {
      const last = pointers.get(pointerId);
      if (!last || !buttons) return;
      if (!element.hasPointerCapture(pointerId) && Math.hypot(x - last.x, y - last.y) < SLACK) return;
      element.setPointerCapture(pointerId);
      pointers.set(pointerId, { x, y });
      const other = [...pointers].find(([id]) => id !== pointerId)?.[1];
      if (!other) return pan(x - last.x, y - last.y);
      const { left, top } = element.getBoundingClientRect();
      const factor = Math.hypot(x - other.x, y - other.y) / (Math.hypot(last.x - other.x, last.y - other.y) || 1);
      zoom(factor, other.x - left, other.y - top);
    },
    onpointerup: release,
    onpointercancel: release,
    ondragstart: (/** @type {DragEvent} */ event) => event.preventDefault(),
  };
}

/**
 * The handler for keys that pan and zoom: the arrows, plus, minus and zero.
 * @param {(dx: number, dy: number) => void} pan
 * @param {(factor: number) => void} zoom
 * @param {() => void} fit
 */
export function panningKeys(pan, zoom, fit) {
  /** @type {Record<string, () => void>} */
  const moves = {
    ArrowLeft: () => pan(80, 0),
    ArrowRight: () => pan(-80, 0),
    ArrowUp: () => pan(0, 80),
    ArrowDown: () => pan(0, -80),
    "+": () => zoom(1.4),
    "=": () => zoom(1.4),
    "-": () => zoom(1 / 1.4),
    0: fit,
  };
  return (/** @type {KeyboardEvent} */ event) => {
    if (!moves[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    moves[event.key]();
  };
}
