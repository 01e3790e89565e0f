// Keeps a page current.

import { fill, h } from "./ui/dom.js";
import { sentence } from "./ui/format.js";
import { notice } from "./ui/widgets.js";

const WAKERS = ["refresh", "visibilitychange"];
const RETRY_MS = 2000;

/** Makes every poll run at once. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/**
 * Calls `load` again and again, one call at a time, until `signal` aborts. A tab that is hidden asks for nothing.
 * @param {AbortSignal} signal @param {number} pauseMs @param {() => Promise<void>} load
 * @returns {HTMLElement} says why `load` fails, and hides its later siblings if they have nothing true to show
 */
export function poll(signal, pauseMs, load) {
  const failure = h("div");
  let wake;
  for (const name of WAKERS) addEventListener(name, () => wake(), { signal });

  const run = async () => {
    let hasLoaded = false;
    while (!signal.aborted) {
      const woken = new Promise((resolve) => {
        wake = resolve;
      });
      let error;
      try {
        if (!document.hidden) await load();
        hasLoaded = true;
      } catch (thrown) {
        error = thrown;
      }
      // That the broker is gone is said once, above the page.
      fill(failure, error && error.status !== 0 && notice("bad", sentence(error.message)));
      failure.classList.toggle(
        "blocking",
        Boolean(error) && (!hasLoaded || [403, 404].includes(error.status)),
      );
      const timer = setTimeout(wake, error ? Math.max(pauseMs, RETRY_MS) : pauseMs);
      await woken;
      clearTimeout(timer);
    }
  };
  run();
  return failure;
}
