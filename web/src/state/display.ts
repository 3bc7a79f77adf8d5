/** The color theme, and the layout for narrow screens. */

import { signal } from "@preact/signals";
import { localStore } from "../lib/storage";

type Theme = "system" | "light" | "dark";

export const theme = localStore.signal<Theme>("theme", "system");

theme.subscribe((chosen) => {
  document.documentElement.dataset.theme = chosen;
});

const narrowScreen = matchMedia("(max-width: 800px)");

/** On a narrow screen the sidebar is a drawer. */
export const isNarrow = signal(narrowScreen.matches);
export const isDrawerOpen = signal(false);

export function openDrawer(): void {
  isDrawerOpen.value = true;
}

export function closeDrawer(): void {
  isDrawerOpen.value = false;
}

narrowScreen.addEventListener("change", () => {
  isNarrow.value = narrowScreen.matches;
  closeDrawer();
});
