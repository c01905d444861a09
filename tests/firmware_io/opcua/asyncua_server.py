"""asyncua's server, as `peers.Server` runs it: options as an argument, and an order on each line of input."""

import asyncio
import json
import logging
import sys

from asyncua import Server, ua
from asyncua.crypto.permission_rules import User, UserRole

options = json.loads(sys.argv[1])
POLICIES = [one for one in ua.SecurityPolicyType if "Sha256" in one.name or one.name == "NoSecurity"]


class Users:
    def get_user(self, iserver, username=None, password=None, certificate=None):
        return User(UserRole.User) if username is None or password == options["password"] else None


class Peer:
    def __init__(self):
        self.server, self.nodes, self.kept, self.writes = Server(user_manager=Users()), {}, set(), {}

    async def start(self):
        server = self.server
        await server.init()
        server.set_endpoint(f"opc.tcp://127.0.0.1:{options['port']}")
        server.set_security_policy([one for one in POLICIES if one.name.endswith(options["only"])])
        await server.load_certificate(options["certificate"])
        await server.load_private_key(options["key"], format="pem")
        for uri in options["namespaces"]:
            await server.register_namespace(uri)
        await self.lay_out()
        await server.start()

    async def lay_out(self):
        for uri in options["namespaces"]:
            index = await self.server.get_namespace_index(uri)
            folder = await self.server.nodes.objects.add_folder(ua.NodeId("Plant", index), f"{index}:Plant")
            for name, (kind, value) in options["variables"][uri].items():
                node = await folder.add_variable(
                    ua.NodeId(name, index), ua.QualifiedName(name, index), value, ua.VariantType[kind]
                )
                await node.set_writable(name != "ReadOnly")
                self.server.set_attribute_value_setter(node.nodeid, self.setter(name))
                self.nodes[uri, name] = node

    def setter(self, name):
        def set_value(data, attribute, value):
            self.writes[name] = self.writes.get(name, 0) + 1
            if name not in self.kept:
                data.attributes[attribute].value = value

        return set_value

    async def set(self, uri, name, value, status, is_kept):
        self.kept.discard(name)
        variant = ua.Variant(value, ua.VariantType[options["variables"][uri][name][0]])
        result = ua.DataValue(variant, ua.StatusCode(getattr(ua.StatusCodes, status)))
        self.server.iserver.aspace[self.nodes[uri, name].nodeid].attributes[
            ua.AttributeIds.Value
        ].value = result
        if is_kept:
            self.kept.add(name)

    async def get(self, uri, name):
        return await self.nodes[uri, name].read_value()

    async def count_writes(self, name):
        return self.writes.get(name, 0)

    async def end_sessions(self):
        for client in self.server.bserver.clients:
            if client.processor and client.processor.session:
                await client.processor.session.close_session()

    async def restart(self):
        """With the namespaces in the other order."""
        await self.server.bserver.stop()
        await self.server.delete_nodes(
            [*self.nodes.values(), *(self.server.get_node(f"ns={i};s=Plant") for i in (2, 3))]
        )
        options["namespaces"].reverse()
        uris = (await self.server.get_namespace_array())[:2] + options["namespaces"]
        await self.server.nodes.namespace_array.write_value(uris)
        await self.lay_out()
        await self.server.bserver.start()


async def main():
    logging.disable(logging.CRITICAL)
    peer = Peer()
    await peer.start()
    print("=null", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        verb, *arguments = json.loads(line)
        print("=" + json.dumps(await getattr(peer, verb)(*arguments)), flush=True)


asyncio.run(main())
