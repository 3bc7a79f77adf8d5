import { render } from "preact";
import { App } from "./shell/App";
import "@fontsource-variable/inter/wght.css";
import "./styles/index.css";

render(<App />, document.getElementById("app") as HTMLElement);
