/** A comparison's verdict and figures as text, over its sheet at the node's whole width. */
import { assign, element, note, scrollingBox, write } from "./element.js";
import { fileUrl } from "./server.js";
import { lastRunAt } from "./timeline.js";
import { OFF } from "./workflow.js";

const HEIGHT = 120;

export function sheetView(node) {
  const [warning, time] = [element("div", "oricache-warning"), note("oricache-setup")];
  const [text, picture] = [element("div", "oricache-verdict"), element("img", "oricache-sheet")];
  const link = Object.assign(element("a", "", picture), { target: "_blank", title: "Open the sheet at full size." });

  function draw(workflow) {
    const [[sheet], off] = [workflow.outputsOf(node, workflow.results.sheets), workflow.isOff(node)];
    write(warning, off ? OFF : workflow.trouble);
    write(time, sheet ? lastRunAt(sheet.time) : "");
    write(text, sheet?.text ?? (off ? "" : workflow.awaited("The comparison appears here once the graph has run.")));
    assign(link, { hidden: !sheet });
    const url = sheet && fileUrl(sheet.image);
    if (url && url !== picture.getAttribute("src")) link.href = picture.src = url;
  }

  return { root: scrollingBox(HEIGHT, warning, time, text, link), height: HEIGHT, draw };
}
