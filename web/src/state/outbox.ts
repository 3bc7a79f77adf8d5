/**
 * A thread's sent messages, until they appear in the log.
 * Each has one idempotency key and is stored before it is sent, so a retry, reload or second tab cannot duplicate it.
 */

import { signal } from "@preact/signals";
import { api } from "../api";
import { codeOf, hasStatus, isOutcomeUnknown, messageOf, withRetries } from "../api/errors";
import type { Attachment, ModelChoice, NewTurn, Redo } from "../api/types";
import { randomId } from "../lib/browser";
import { localStore } from "../lib/storage";

/** An unsent message that is older than this is not resent automatically. */
const AUTO_RESEND_MS = 120_000;

interface Message {
  text: string;
  attachments: Attachment[];
  request: { send: NewTurn } | { redo: Redo; turnId: string };
}

export interface Outgoing extends Message {
  key: string;
  sentAt: number;
  state: "sending" | "admitted" | "undelivered" | "refused";
  turnId?: string;
  refusal?: string;
  refusalCode?: string;
  stopWanted?: boolean;
}

interface OutboxCallbacks {
  threadId: string;
  onAdmitted(): void;
  stopTurn(turnId: string): Promise<void>;
}

export function isInFlight({ state }: Outgoing): boolean {
  return state === "sending" || state === "admitted";
}

export class Outbox {
  readonly messages = signal<Outgoing[]>([]);
  private queue = Promise.resolve();

  constructor(
    private readonly storagePrefix: string,
    private readonly callbacks: OutboxCallbacks,
  ) {
    const stored = localStore.names(storagePrefix).flatMap((name) => localStore.read<Outgoing>(name) ?? []);
    this.messages.value = stored.sort((a, b) => a.sentAt - b.sentAt);
    for (const { key, sentAt } of stored.filter(isInFlight)) {
      const isFresh = Date.now() - sentAt < AUTO_RESEND_MS;
      this.change(key, { state: isFresh ? "sending" : "undelivered" });
      if (isFresh) this.enqueue(key);
    }
  }

  send(message: Message): void {
    const key = randomId();
    this.messages.value = [...this.messages.value, { ...message, key, sentAt: Date.now(), state: "sending" }];
    this.resend(key);
  }

  resend(key: string): void {
    this.change(key, { state: "sending", stopWanted: false });
    this.enqueue(key);
  }

  /** Resends a refused message with another profile or effort. It was never admitted, so it cannot be duplicated. */
  resendWith({ key, text, attachments, request }: Outgoing, choice: ModelChoice): void {
    const changed =
      "send" in request
        ? { send: { ...request.send, ...choice } }
        : { ...request, redo: { ...request.redo, ...choice } };
    this.send({ text, attachments, request: changed });
    this.discard(key);
  }

  /** Stops the message's own turn, as soon as it is known which that is. */
  stop(key: string): void {
    this.change(key, { stopWanted: true });
    const turnId = this.find(key)?.turnId;
    if (turnId) void this.callbacks.stopTurn(turnId);
  }

  /** Marks a message as delivered because it is in the log, even if its request failed. */
  confirm(key: string, turnId: string): Outgoing | undefined {
    const message = this.find(key);
    if (message) {
      this.admit(key, turnId);
      this.discard(key);
    }
    return message;
  }

  discard(key: string): void {
    this.messages.value = this.messages.value.filter((message) => message.key !== key);
    localStore.write(this.storagePrefix + key, undefined);
  }

  private find(key: string): Outgoing | undefined {
    return this.messages.value.find((message) => message.key === key);
  }

  private change(key: string, change: Partial<Outgoing>): void {
    this.messages.value = this.messages.value.map((each) => (each.key === key ? { ...each, ...change } : each));
    const message = this.find(key);
    localStore.write(this.storagePrefix + key, message?.state === "admitted" ? undefined : message);
  }

  /** One at a time, so that they are admitted in the order that they were written. */
  private enqueue(key: string): void {
    this.queue = this.queue.then(() => this.deliver(key));
  }

  private async deliver(key: string): Promise<void> {
    try {
      await withRetries(async () => {
        const request = this.find(key)?.request;
        if (!request) return;
        const turn = await ("send" in request
          ? api.send(this.callbacks.threadId, key, request.send)
          : api.redo(request.turnId, key, request.redo));
        this.admit(key, turn.turn_id);
      });
    } catch (error) {
      const isRetryable = isOutcomeUnknown(error) || hasStatus(error, 401);
      if (isRetryable) this.change(key, { state: "undelivered" });
      else this.change(key, { state: "refused", refusal: messageOf(error), refusalCode: codeOf(error) });
    }
  }

  private admit(key: string, turnId: string): void {
    const message = this.find(key);
    if (!message || message.state === "admitted") return;
    this.change(key, { state: "admitted", turnId });
    if (message.stopWanted) void this.callbacks.stopTurn(turnId);
    this.callbacks.onAdmitted();
  }
}
