/** The syntax highlighter. It is a separate chunk, so its grammars are fetched only when there is code to show. */

import { common, createLowlight } from "lowlight";

export const highlighter = createLowlight(common);
