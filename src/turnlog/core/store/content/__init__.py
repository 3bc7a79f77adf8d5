"""What events name and do not hold.

artifacts    the whole of what was cut to fit
prompts      instructions and tool definitions
attachments  uploads, and files that tools returned
origins      which event one of these came with
workspaces   what the sandbox offers of them as files
"""
