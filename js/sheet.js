/** A comparison's verdict and figures as text, over its sheet at the node's whole width. */
import { assign, element, scrollingBox, write } from "./element.js";
import { fileUrl } from "./prompts.js";

const [WIDTH, HEIGHT] = [720, 380];

export function sheetView(node) {
  const [text, picture] = [element("div", "oricache-verdict"), element("img", "oricache-sheet")];
  const link = Object.assign(element("a", "", picture), { target: "_blank", title: "Open the sheet at full size." });
  const root = scrollingBox(HEIGHT, text, link);
  let shown;

  function draw(workflow) {
    const place = workflow.active.find((one) => one.node === node);
    const last = place && workflow.lastRun(place.id);
    const sheet = last?.prompt.outcome?.sheets[place.id];
    if (sheet || !last?.prompt.running) shown = sheet; // a prompt's outputs are known only once it has ended
    write(text, shown?.text[0] ?? "The comparison appears here once the graph has run.");
    root.classList.toggle("outdated", Boolean(shown && last?.outdated));
    assign(link, { hidden: !shown });
    const url = shown && fileUrl(shown.images[0]);
    if (url && url !== picture.getAttribute("src")) link.href = picture.src = url;
  }

  return { root, width: WIDTH, height: HEIGHT, draw };
}
