// Light or dark. The console follows the system until the person picks the other one.

const STORED_THEME = "skillcell.theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(STORED_THEME) ?? "system";
}

export function switchTheme() {
  if (localStorage.getItem(STORED_THEME)) localStorage.removeItem(STORED_THEME);
  else localStorage.setItem(STORED_THEME, matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark");
  applyTheme();
}
