"""The former names of two methods of `Sender`."""

from webhook_inbox.senders.declare.declaration import Sender

route_of = Sender.route_of
path_for = Sender.path_for
