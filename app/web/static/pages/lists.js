/* A list of resources, a page at a time. */

import { get } from "../api.js";
import { action, h, show, table } from "../dom.js";

/** Gives the element, with a `refresh` that loads again all that it shows. */
export async function pagedList(route, query, columns, whenEmpty) {
  const element = h("div");
  let [pages, shown] = [1, null];
  element.refresh = async () => {
    let [items, cursor] = [[], undefined];
    for (let page = 0; page < pages && cursor !== null; page += 1) {
      const found = await get(route, { ...query, cursor });
      [items, cursor] = [[...items, ...found.items], found.next];
    }
    // Drawing what has not changed would take the keyboard's focus away.
    if (shown === (shown = JSON.stringify(items))) return;
    const more = cursor && action("Show more", () => ((pages += 1), element.refresh()));
    show(element, items.length ? table(items, columns) : whenEmpty, more);
  };
  await element.refresh();
  return element;
}
