"""Lines of an audit log, for more traffic than a test has time to send."""
import json


def request_line(host, path="/"):
    return json.dumps({
        "@timestamp": "2027-01-01T00:00:00.000Z", "event": {"action": "request"}, "user": {"id": "default"},
        "destination": {"domain": host, "port": 443},
        "url": {"scheme": "https", "domain": host, "path": path},
        "http": {"request": {"method": "GET"}, "response": {"status_code": 200}},
        "bailiff": {"schema": 1, "decision": "allow"}}) + "\n"
