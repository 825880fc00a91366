from app.storage.tables import Status


def take_part(site, text, **consent):
    person = site.person()
    person.submit(consent="I agree to take part", **consent)
    return person.understand().read_reply().chat(*filter(None, [text])).hurry()


def closed_study(site, monkeypatch):
    """One with just enough chats, whose console offers the toy model."""
    monkeypatch.setattr("app.runs.simulators.fits.DEFAULT_BASE", "toy")
    monkeypatch.setattr("app.runs.simulators.fits.DEFAULT_REVISION", None)
    site.open_study()
    people = [take_part(site, ("Good point.", "No thanks.")[n % 2]) for n in range(10)]
    site.move(Status.CLOSED)
    return people
