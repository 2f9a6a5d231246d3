// Lets a click end before the page is drawn again. A click is lost if its element moves or is replaced half way.

// A menu or another window may take the release of the button, so the wait has a limit.
const LONGEST_CLICK_SECONDS = 2;

let ended = Promise.resolve();

addEventListener("mousedown", ({ button, target }) => {
  if (button !== 0 || target.closest("select")) return;
  ended = new Promise((resolve) => {
    addEventListener("mouseup", () => setTimeout(resolve), { once: true, capture: true });
    setTimeout(resolve, LONGEST_CLICK_SECONDS * 1000);
  });
}, { capture: true });

export const afterClick = () => ended;
