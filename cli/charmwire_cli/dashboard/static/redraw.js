// Asks for the page to be drawn again. Requests within one frame are served together.

let drawPage = () => {};
let isDue = false;

/** @param {() => void} draw */
export function startDrawing(draw) {
  drawPage = draw;
  draw();
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  // A hidden page gets no frames, but its title should stay true.
  (document.hidden ? setTimeout : requestAnimationFrame)(() => {
    isDue = false;
    drawPage();
  });
}

/** @type {WeakSet<Element>} */
const observed = new WeakSet();

/**
 * A `ref` that keeps `size` equal to its element's.
 * @param {{width: number, height: number}} size
 */
export function measuring(size) {
  return (/** @type {Element} */ element) => {
    if (observed.has(element)) return;
    observed.add(element);
    const observer = new ResizeObserver(() => {
      if (!element.isConnected) return observer.disconnect();
      Object.assign(size, { width: element.clientWidth, height: element.clientHeight });
      redraw();
    });
    observer.observe(element);
  };
}
