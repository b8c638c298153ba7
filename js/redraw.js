/** The panels are drawn when something has happened, and never by a timer. */

let [draw, pending] = [null, false];

/** Until this is called, as it is for the first panel, `redraw` does nothing. */
export function drawWith(drawAll) {
  draw = drawAll;
  redraw();
}

export function redraw() {
  if (pending || !draw) return;
  pending = true;
  requestAnimationFrame(() => {
    pending = false;
    draw();
  });
}
