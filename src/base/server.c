/*
 * server.c
 *		A foreign server, as a job's connection to a service.
 */
#include "postgres.h"

#include "catalog/pg_foreign_server.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/server.h"

static Oid
role_of(const Server *server)
{
	return OidIsValid(server->role) ? server->role : GetUserId();
}

static void
check_usage(const Server *server)
{
	Oid role = role_of(server);

	if (object_aclcheck(ForeignServerRelationId, server->oid, role, ACL_USAGE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for foreign server %s", server->name),
				errhint("Its owner can allow it with: GRANT USAGE ON FOREIGN SERVER %s TO %s;",
						quote_identifier(server->name),
						quote_identifier(GetUserNameFromId(role, false))));
}

Server *
server_open_as(Oid oid, Oid role)
{
	Server *server = palloc(sizeof(Server));
	ForeignServer *foreign = GetForeignServer(oid);

	*server = (Server){oid, foreign->servername, GetForeignDataWrapper(foreign->fdwid)->fdwname,
					   foreign->options, role};
	check_usage(server);
	return server;
}

ForeignServer *
server_find(const char *name)
{
	ForeignServer *foreign = GetForeignServerByName(name, true);

	/* CREATE SERVER Shop made "shop". */
	if (foreign == NULL)
		foreign = GetForeignServerByName(
			downcase_truncate_identifier(name, (int) strlen(name), false), true);
	return foreign;
}

Server *
server_open(const char *name)
{
	ForeignServer *foreign = server_find(name);

	if (foreign == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("server \"%s\" does not exist", name),
				errhint("Create it with CREATE SERVER; \\des in psql lists the servers."));
	return server_open_as(foreign->serverid, InvalidOid);
}

const char *
option_value(List *options, const char *name)
{
	ListCell *cell;

	foreach(cell, options)
	{
		DefElem *option = lfirst_node(DefElem, cell);

		if (strcmp(option->defname, name) == 0)
			return defGetString(option);
	}
	return NULL;
}

const char *
server_option(const Server *server, const char *name)
{
	return option_value(server->options, name);
}

const char *
server_required_option(const Server *server, const char *name)
{
	const char *value = server_option(server, name);

	if (value == NULL)
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("server \"%s\" has no option \"%s\"", server->name, name),
				errhint("Add it with: ALTER SERVER %s OPTIONS (ADD %s '...');",
						quote_identifier(server->name), name));
	return value;
}

static bool
has_mapping(Oid role, const Server *server)
{
	return SearchSysCacheExists2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(role),
								 ObjectIdGetDatum(server->oid));
}

List *
server_mapping_options(const Server *server)
{
	AcceptInvalidationMessages();
	check_usage(server);

	if (!has_mapping(role_of(server), server) && !has_mapping(InvalidOid, server))
	{
		const char *role = GetUserNameFromId(role_of(server), false);

		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("role \"%s\" has no user mapping for server \"%s\"", role, server->name),
				errhint("Give it credentials with: CREATE USER MAPPING FOR %s SERVER %s OPTIONS "
						"(auth '...');",
						quote_identifier(role), quote_identifier(server->name)));
	}
	return GetUserMapping(role_of(server), server->oid)->options;
}
