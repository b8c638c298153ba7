/** A comparison's verdict and figures as text, over its sheet at the node's whole width. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { assign, element, scrollingBox, write } from "./element.js";

const [WIDTH, HEIGHT] = [720, 380];

export const fileUrl = ({ filename, subfolder, type }) =>
  api.apiURL(`/view?${new URLSearchParams({ filename, subfolder, type })}`);

export function sheetView(node) {
  const [text, picture] = [element("div", "oricache-verdict"), element("img", "oricache-sheet")];
  const link = Object.assign(element("a", "", picture), { target: "_blank", title: "Open the sheet at full size." });
  return {
    root: scrollingBox(HEIGHT, text, link),
    width: WIDTH,
    height: HEIGHT,
    draw() {
      const output = app.nodeOutputs[node.graph === app.rootGraph ? node.id : `${node.graph.id}:${node.id}`];
      const [file] = output?.images ?? [];
      write(text, output?.text?.[0] ?? "The comparison appears here once the graph has run.");
      assign(link, { hidden: !file });
      if (!file) return;
      const url = new URL(fileUrl(file), document.baseURI).href;
      assign(link, { href: url });
      assign(picture, { src: url });
    },
  };
}
