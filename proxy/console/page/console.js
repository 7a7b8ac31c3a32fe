// The page: signing in, and three lists that follow the proxies' state.

const POLL_MS = 1000;
const NOTICE_MS = 6000;
const SETTLE_MS = 500; // what has just appeared or moved cannot be pressed by a tap meant for another
const BATCH_MS = 50;
const REFUSALS_SHOWN = 50;
const BUDGETS = {
  requests: "Requests", upload_bytes: "Bytes sent", response_bytes: "Bytes received", tool_calls: "Tool calls",
  llm_tokens: "Model tokens",
};

const byId = id => document.getElementById(id);
const fragment = name => new URLSearchParams(location.hash.slice(1)).get(name);
const session = () => JSON.parse(localStorage.getItem("session"));
const taskKey = task => `${task.run_id ?? ""}/${task.task_id}`;
const allowed = new Map(); // rules that were allowed from this page, by refusal, which can still be copied
const batch = []; // of changes that wait to be made together
let noticeTimer, refreshes = 0, isOffline = false;

function notify(text, isError) {
  byId("notice").replaceChildren(visibleText(text));
  byId("notice").className = isError ? "grave" : "";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => byId("notice").replaceChildren(), NOTICE_MS);
}

async function ask(name, fields = {}) {
  const response = await fetch("/api/" + name, {
    method: "POST", body: JSON.stringify(fields), headers: { Authorization: "Bearer " + (session()?.token ?? "") },
  }).catch(() => { throw new Error("the console does not answer"); });
  if (response.status === 401)
    localStorage.removeItem("session");
  const answer = await response.json().catch(() => ({ error: "the console's answer cannot be read" }));
  if (!response.ok)
    throw new Error(answer.error);
  return answer;
}

// `work` returns what to tell the approver.
function onClick(button, work) {
  button.onclick = async () => {
    if (button.ariaBusy)
      return;
    button.ariaBusy = "true";
    try {
      notify(await work());
    } catch (error) {
      notify(error.name === "NotAllowedError" ? "the passkey was not used, so nothing was done" : error.message, true);
    }
    button.ariaBusy = null;
    await refresh();
  };
}

async function act(task, fields) {
  const action = JSON.stringify({ ...fields, task: task.task_id, action_nonce: task.action_nonce });
  await ask("act", { run_id: task.run_id, action, signature: await sign(action, session().id) });
}

// ---- Buttons of the class "guarded" work only once they have stood still for a moment. ----

function settle(button) {
  button.disabled = true;
  clearTimeout(button.timer);
  button.timer = setTimeout(() => { button.disabled = !button.subject; }, SETTLE_MS);
}

// `subject` is what a press would act on, if anything.
function setSubject(button, subject) {
  if (button.subject !== subject)
    settle(button);
  button.subject = subject;
}

// Every change to the lists goes through this, since one card's size moves the cards below it.
function rearrange(change) {
  const place = button => {
    const { x, y } = button.getBoundingClientRect();
    return `${x} ${y}`;
  };
  const before = new Map(Array.from(document.querySelectorAll(".guarded"), button => [button, place(button)]));
  change();
  Array.from(before.keys()).filter(button => place(button) !== before.get(button)).forEach(settle);
}

// Each rearrangement measures the whole page, so one for each of hundreds of calls would freeze it.
function rearrangeSoon(change) {
  if (batch.push(change) === 1)
    setTimeout(() => rearrange(() => batch.splice(0).forEach(each => each())), BATCH_MS);
}

// ---- The lists. A card is made once and then updated, so that focus, selections and typed notes stay. ----

function syncList(kind, items, make) {
  const list = byId(kind + "s");
  const old = new Map(Array.from(list.children, card => [card.key, card]));
  const keys = new Set(items.map(item => item.key));
  old.forEach((card, key) => keys.has(key) || card.remove());
  items.forEach((item, i) => {
    let card = old.get(item.key);
    if (!card) {
      card = byId(kind).content.firstElementChild.cloneNode(true);
      card.key = item.key;
      card.slots = Object.fromEntries(Array.from(card.querySelectorAll("[data-slot]"), slot => [slot.dataset.slot, slot]));
      card.update = make(card, item);
    }
    if (list.children[i] !== card)
      list.insertBefore(card, list.children[i]);
    card.update(item);
  });
}

function setText(node, text) {
  if (node.shown !== text)
    node.replaceChildren(visibleText(node.shown = text));
}

function setFacts(node, facts) {
  facts = facts.filter(([, value]) => value);
  while (node.children.length > 2 * facts.length)
    node.lastChild.remove();
  while (node.children.length < 2 * facts.length)
    node.append(element("dt", ""), element("dd", ""));
  facts.flat().forEach((text, i) => setText(node.children[i], text));
}

function taskFacts(task) {
  return [
    ["Run", task.run_id && `${task.run_id} (${task.program})`],
    ["Folder", task.folder],
    ["Principal", [task.user, task.tenant].filter(Boolean).join(", ")],
    ["Has read", task.tainted && (task.sources?.replaceAll(" ", "\n") || "untrusted content")],
  ];
}

async function loadCall(card, task, nonce) {
  const [pending] = (await ask("pending", { run_id: task.run_id, nonce })).calls;
  const call = parseExactly(pending.call);
  const shown = new Map([["parameters", call.get("parameters")]]);
  for (const [key, value] of call)
    if (!["expires_at", "nonce", "session_id", "tool_name"].includes(key))
      shown.set(key, value);
  if (pending.body) {
    const body = fromBase64(pending.body);
    const hash = Array.from(new Uint8Array(await crypto.subtle.digest("SHA-256", body)), byte => byte.toString(16).padStart(2, "0"));
    const isWhole = hash.join("") === call.get("parameters").get("body_sha256");
    shown.set(isWhole ? "body" : "ONLY THE START of the body; the rest is approved unseen", new TextDecoder("utf-8", { ignoreBOM: true }).decode(body));
  }
  const exact = showValue(shown.size > 1 ? shown : call.get("parameters"));
  rearrangeSoon(() => {
    setText(card.slots.tool, call.get("tool_name"));
    card.slots.exact.replaceChildren(exact);
    setSubject(card.slots.approve, pending.call);
    if (fragment("call") === nonce)
      card.focus();
  });
}

function makeCall(card, { task, call: { nonce } }) {
  const { slots } = card;
  let loading;
  onClick(slots.approve, async () => {
    await ask("approve", { run_id: task.run_id, nonce, signature: await sign(slots.approve.subject, session().id) });
    return "approved";
  });
  onClick(slots.decline, async () => {
    await act(task, { action: "decline", nonce, note: slots.note.value.trim() });
    return "declined";
  });
  return item => {
    task = item.task;
    loading ??= loadCall(card, task, nonce).catch(() => { loading = null; });
    setText(slots.why, (item.call.why ?? "") + ".");
    setText(slots.left, `${Math.floor(item.call.ms_left / 1000)} s left`);
    setFacts(slots.facts, [["Task", task.task_id], ...taskFacts(task)]);
  };
}

function makeTask({ slots }, { task }) {
  onClick(slots.revoke, async () => {
    await act(task, { action: "revoke" });
    return `revoked ${task.task_id}`;
  });
  return item => {
    task = item.task;
    const isLive = task.status === "live";
    const budgets = Object.entries(task.budgets).map(([name, { used, limit }]) =>
      [BUDGETS[name] ?? name, (used || limit !== null) && used.toLocaleString("en") + (limit === null ? "" : ` of ${limit.toLocaleString("en")}`)]);
    setText(slots.name, task.task_id);
    setText(slots.status, isLive && task.tainted ? "live, tainted" : task.status);
    slots.status.classList.toggle("warn", isLive && task.tainted);
    setSubject(slots.revoke, isLive);
    setFacts(slots.facts, [...taskFacts(task), ["Ends", task.expires_at && new Date(task.expires_at * 1000).toLocaleString("sv")], ...budgets]);
  };
}

function makeRefusal({ slots }, { key, task }) {
  let rule;
  onClick(slots.copy, async () => {
    await navigator.clipboard.writeText(`- ${rule}`);
    return "copied; paste it under egress.allow";
  });
  onClick(slots.allow, async () => {
    await act(task, { action: "allow", rule });
    allowed.set(key, rule);
    return `allowed for the rest of ${task.task_id}`;
  });
  return ({ task: latest, refusal, count }) => {
    task = latest;
    rule = refusal.rule ?? allowed.get(key);
    const time = new Date(refusal.time).toLocaleTimeString("sv");
    setText(slots.message, refusal.message ?? "");
    setText(slots.about, [time, task.task_id, refusal.reason, count > 1 && `${count} times`].filter(Boolean).join(", "));
    setText(slots.rule, rule ?? "");
    setText(slots.allow, refusal.rule ? "Allow for this task" : "Allowed");
    setSubject(slots.allow, task.status === "live" && refusal.rule);
    slots.grant.hidden = !rule;
  };
}

// Repeats of one refusal are shown once, newest first.
function groupRefusals(tasks) {
  const groups = new Map();
  for (const task of tasks) {
    for (const refusal of task.refusals.filter(({ reason }) => reason !== "approval_required")) {
      const key = `${taskKey(task)} ${refusal.message}`;
      if (!groups.has(key))
        groups.set(key, { key, task, refusal, count: 0 });
      groups.get(key).count++;
    }
  }
  return [...groups.values()].sort((a, b) => b.refusal.time - a.refusal.time).slice(0, REFUSALS_SHOWN);
}

// With no state, nothing of an earlier session stays on the page.
function showState(state) {
  const tasks = state?.tasks ?? [];
  const order = new Map(Array.from(byId("calls").children, (card, i) => [card.key, i]));
  const place = ({ key }) => order.get(key) ?? order.size; // new calls go last
  const calls = tasks.filter(task => task.status === "live").flatMap(task => task.calls.map(call => ({ key: call.nonce, task, call })));
  syncList("call", calls.sort((a, b) => place(a) - place(b)), makeCall);
  syncList("task", tasks.map(task => ({ key: taskKey(task), task })), makeTask);
  syncList("refusal", groupRefusals(tasks), makeRefusal);
  setText(byId("name"), state?.name ?? "");
  setText(byId("other-tasks"), state?.other_tasks ? `Other tasks, for which you are no approver: ${state.other_tasks}.` : "");
  document.title = (calls.length ? `(${calls.length}) ` : "") + "Bailiff console";
  byId("board").hidden = byId("account").hidden = !state || !byId("enroll").hidden;
  byId("sign-in").hidden = Boolean(state) || !byId("enroll").hidden;
}

async function refresh() {
  const turn = ++refreshes;
  try {
    const state = session() ? await ask("state") : null;
    if (isOffline)
      notify("the console answers again");
    isOffline = false;
    if (turn === refreshes)
      rearrange(() => showState(state));
  } catch (error) {
    isOffline = Boolean(session());
    if (isOffline)
      notify(error.message, true);
    else
      showState(null);
  }
}

async function openLink() {
  const token = fragment("enroll");
  if (!token)
    return;
  history.replaceState(null, "", "/");
  try {
    const { name } = await ask("link", { token });
    setText(byId("enroll-name"), name);
    byId("enroll").hidden = false;
    onClick(byId("enroll-button"), async () => {
      await ask("enroll", { token, ...await createPasskey(name.replace(/\.passkey$/, "")) });
      byId("enroll").hidden = true;
      localStorage.removeItem("session");
      return `saved as ${name}; now sign in`;
    });
  } catch (error) {
    notify(error.message, true);
  }
}

onClick(byId("sign-in-button"), async () => {
  const { nonce } = await ask("nonce");
  const signature = await sign(nonce);
  const { token } = await ask("sign-in", { nonce, signature });
  localStorage.setItem("session", JSON.stringify({ token, id: signature.split(".")[1] }));
  return "signed in";
});
onClick(byId("sign-out"), async () => {
  await ask("sign-out").finally(() => localStorage.removeItem("session"));
  return "signed out";
});
addEventListener("hashchange", () => openLink().then(refresh));

await openLink();
for (;;) {
  await refresh();
  await new Promise(resolve => setTimeout(resolve, POLL_MS));
}
