"""What CloudWatch publishes when an alarm changes state."""

from typing import Self

import msgspec

from webhook_inbox.alerts.topic import Message


class AlarmChange(msgspec.Struct, frozen=True, rename="pascal"):
    alarm_name: str
    new_state_value: str
    old_state_value: str = ""
    alarm_description: str | None = None
    new_state_reason: str = ""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            return None

    def in_words(self) -> Message:
        if self.new_state_value == "OK":
            return Message(f"Cleared: {self.alarm_name}", f"The alarm {self.alarm_name} is back to normal.")
        return Message(f"Alarm: {self.alarm_name}", self.alarm_description or self.new_state_reason or self.alarm_name)
