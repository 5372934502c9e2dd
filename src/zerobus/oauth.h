/*
 * oauth.h
 *		A service principal's tokens.  The workspace and Zerobus each refuse the other's.
 */
#ifndef RIVET_ZEROBUS_OAUTH_H
#define RIVET_ZEROBUS_OAUTH_H

#include "zerobus/client.h"

#define ZEROBUS_WRITE_PRIVILEGES "SELECT, MODIFY"

/* For the workspace if `table` is NULL, and otherwise for streams into that table. */
extern TokenSource *zerobus_oauth_tokens(const ZerobusClient *client, const char *table);

/* The three GRANTs that give the service principal these on a table: catalog, schema and table. */
extern List *zerobus_grants(const ZerobusClient *client, const char *table, const char *privileges);

#endif
