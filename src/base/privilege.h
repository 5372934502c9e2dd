/*
 * privilege.h
 *		Powers that only superusers have, and the roles that they name.
 */
#ifndef RIVET_PRIVILEGE_H
#define RIVET_PRIVILEGE_H

typedef enum Privilege
{
	PRIVILEGE_MACHINE_IDENTITY, /* the server's ambient credentials and key files */
	PRIVILEGE_ENDPOINTS,		/* choosing where requests go, and whom to trust there */
} Privilege;

/* Refuses the current user, if it lacks the privilege, to do `what`: "set option \"endpoint\"". */
extern void privilege_require(Privilege privilege, const char *what);

#endif
