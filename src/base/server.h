/*
 * server.h
 *		A foreign server, as a job's connection to a service.
 *
 * The wrappers' validators have checked each option's form, and the right to set it.
 */
#ifndef RIVET_SERVER_H
#define RIVET_SERVER_H

#include "nodes/pg_list.h"

typedef struct Server
{
	Oid oid;
	const char *name;
	const char *wrapper; /* "rivet_spanner" */
	List *options;		 /* of DefElem */
	Oid role;			 /* whose rights and mapping count; InvalidOid for the current user's */
} Server;

/* The server that a definition means by this name, or NULL. */
extern struct ForeignServer *server_find(const char *name);

/* Finds a server on which the current user has USAGE. */
extern Server *server_open(const char *name);

/* The same for another role, such as a view's owner. */
extern Server *server_open_as(Oid oid, Oid role);

/* The option's value, or NULL. */
extern const char *server_option(const Server *server, const char *name);
extern const char *server_required_option(const Server *server, const char *name);

/*
 * The role's mapping (or PUBLIC's) as it stands now, so that a rotated secret reaches a
 * running job.  Needs a transaction.  Raises an error if there is none.
 */
extern List *server_mapping_options(const Server *server);

/* The value in a list of DefElem, or NULL. */
extern const char *option_value(List *options, const char *name);

#endif
