"""What an operator does on the page."""


async def agree(board, verb):
    await board.get_by_role("dialog").get_by_role("button", name=verb).click()


async def explain(board, request, tenant=""):
    await board.get_by_label("Request", exact=True).fill(request)
    await board.get_by_label("Tenant", exact=True).fill(tenant)
    await board.get_by_role("button", name="Explain").click()
    return board.locator("#explanation")


async def poll(board):
    """As when the tab comes back into view, which saves the wait for the next poll."""
    await board.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def figure(board, label):
    return board.locator("#figures .card", has=board.get_by_role("heading", name=label))


def percent(part, whole):
    return f"{int(1000 * part / whole + 0.5) / 10:g}%"
