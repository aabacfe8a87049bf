// The light or dark theme. It follows the system's setting until the user chooses one.

import { createContext } from "preact";
import { useState } from "preact/hooks";
import { withStorage } from "./storage";

export const Theme = createContext("light");

const initialTheme = () =>
  withStorage((storage) => storage.getItem("theme")) ??
  (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function useTheme(): [string, () => void] {
  const [theme, setTheme] = useState(initialTheme);
  // This is set during rendering, because a plot reads its colours before this component's effects
  // would run.
  document.documentElement.style.colorScheme = theme;
  const switchTheme = () => {
    const other = theme === "dark" ? "light" : "dark";
    withStorage((storage) => storage.setItem("theme", other));
    setTheme(other);
  };
  return [theme, switchTheme];
}
