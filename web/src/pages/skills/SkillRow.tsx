import { api } from "../../api";
import type { SkillInfo } from "../../api/types";
import { formatCount } from "../../lib/format";
import { skillLink } from "../../state/route";
import { hasRight } from "../../state/session";
import { Switch } from "../../ui/Button";
import { useAction } from "../../ui/hooks";
import { Badge } from "../../ui/indicators";
import { ErrorNotice, Notice } from "../../ui/Notice";

interface Props {
  skill: SkillInfo;
  isLink?: boolean;
  onChange(): void;
}

export function SkillRow({ skill, isLink, onChange }: Props) {
  const { name, enabled, missing_tools: missing } = skill;
  const action = useAction();
  const toggle = () => action.run(() => api.setSkillEnabled(name, !enabled).then(onChange));
  return (
    <li>
      <div class="row-text">
        <div class="row-title">
          <strong>{isLink ? <a href={skillLink(name)}>{name}</a> : name}</strong>
          {skill.package && <Badge tone="accent">{skill.package}</Badge>}
          <Badge>{skill.origin === "folder" ? "from a folder" : `revision ${skill.revision}`}</Badge>
          {!enabled && <Badge tone="danger">off</Badge>}
          {missing.length > 0 && <Badge tone="warning">{formatCount(missing.length, "tool")} missing</Badge>}
        </div>
        <p>{skill.description}</p>
        {skill.warnings.map((warning) => (
          <Notice key={warning} tone="warning">
            {warning}
          </Notice>
        ))}
        <ErrorNotice error={action.error} />
      </div>
      {hasRight("admin") && <Switch label={name} isOn={enabled} onToggle={toggle} />}
    </li>
  );
}
